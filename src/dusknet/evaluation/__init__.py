"""How good a model is: Darknet's mAP, COCO's AP, and top-k accuracy."""

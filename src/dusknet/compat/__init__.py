"""Stand-ins for the `darknet` command, darknet.py and cv2.dnn: thin adapters over dusknet's own functions."""

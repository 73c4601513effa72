"""After `install`, each script gives what it gave with OpenCV 4 alone."""

import ast
import inspect
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

import dusknet
from dusknet.compat import dnn

from support import assert_close, noise, photo, write_detector, write_model

pytestmark = pytest.mark.skipif(not cv2.__version__.startswith("4."), reason="needs OpenCV 4 to compare with")

OPENCV = dict(vars(cv2.dnn))
CLASSES = [name for name in OPENCV if re.fullmatch(r"Net|Layer|\w*Model(_[A-Z]+)?", name) and name[0].isupper()]


@pytest.fixture
def install(monkeypatch, tmp_path):
    """`dnn.install`, undone after the test. The working folder has a detector, and a classifier in c/."""
    monkeypatch.chdir(tmp_path)
    Path("c").mkdir()
    write_detector(tmp_path)
    write_model("c", "[convolutional] filters=4 size=1 activation=linear [avgpool]")
    cfg = Path("net.cfg").read_text().replace("[conv]", "[convolutional]")
    Path("net.cfg").write_text(cfg.replace("filters=14", "filters=14\nsize=1") + "\nmask=0,1")
    for name in (*CLASSES, "readNet", "readNetFromDarknet"):
        monkeypatch.setattr(cv2.dnn, name, OPENCV[name])
        if name in CLASSES:
            monkeypatch.setattr(cv2, f"dnn_{name}", OPENCV[name])
    return dnn.install


def run(script):
    """The value of a script's last statement. It is given `net`, which has an input, and `model`."""

    def model(kind, *source, **named):
        made = getattr(cv2.dnn, kind)(*source, **named)
        made.setInputParams(scale=1 / 255, size=(64, 48))
        return made

    net, blob = cv2.dnn.readNet("net.weights", "net.cfg"), noise(1, 3, 48, 64)
    net.setInput(blob)
    cfg, weights = (np.fromfile(name, np.uint8) for name in ("net.cfg", "net.weights"))
    names = {"net": net, "blob": blob, "model": model, "cfg": cfg, "weights": weights, "frame": photo(64, 48)}
    names |= {"cv2": cv2, "np": np, "Path": Path}
    statements, _, last = script.rpartition("; ")
    exec(statements, names)
    return eval(last, names)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | float):
        assert_close(np.asarray(got), np.asarray(expected))
    else:
        assert got == expected


def read_with(call):
    return f"net = cv2.dnn.{call}; net.setInput(blob); net.forward()"


ANSWERED_BY_DUSKNET = [
    "net.forward(outBlobNames=net.getUnconnectedOutLayersNames())",
    "net.forward(outputName='leaky_1'), net.forward([]), net.forward(np.array(['yolo_4']))",
    "net.setInput(blob=blob * 255, name='', scalefactor=1 / 255, mean=(1, 2, 3)); net.forward()",
    "net.enableWinograd(useWinograd=False); net.enableFusion(fusion=True); net.forward()",
    "net.setPreferableBackend(backendId=3); net.setPreferableTarget(targetId=0); net.empty(), net.forward()",
    "net.getLayer(layerName='yolo_4').type, net.getLayer(layerId=1).name, net.getLayerId(layer='_input')",
    "isinstance(net, cv2.dnn_Net), isinstance(net.getLayer(0), cv2.dnn.Layer), isinstance(net, cv2.dnn.Model)",
    "net.forward(); net.getPerfProfile()[0] > 0, net.getPerfProfile()[1].shape",
    read_with("readNet(model='net.cfg', config=Path('net.weights'), framework='Darknet')"),
    read_with("readNet('darknet', weights, cfg)"),
    read_with("readNet('darknet', weights, bufferConfig=cfg)"),
    read_with("readNet(framework='darknet', bufferModel=weights, bufferConfig=cfg)"),
    read_with("readNetFromDarknet(cfgFile=b'net.cfg', darknetModel=b'net.weights')"),
    read_with("readNetFromDarknet(bufferCfg=cfg, bufferModel=weights)"),
    "model('Model', network=net).setOutputNames(outNames=['leaky_1', 'yolo_4']).predict(frame=frame)",
    "model('Model', net).setInputSize(width=32, height=24).enableWinograd(False).predict(frame)",
    "model('Model', net).setInputSize(size=(32, 24)).setInputScale((0.01,)).setInputCrop(crop=True).predict(frame)",
    "model('Model', net).setInputMean(mean=(9, 5, 1)).setInputSwapRB(swapRB=True).predict(frame)",
    "model('Model', net).setPreferableBackend(backendId=3).setPreferableTarget(targetId=0).predict(frame)",
    "model('ClassificationModel', net).getEnableSoftmaxPostProcessing()",
    "model('Model', net).setInputScale(scale=(0.01, 0.02, 0.03)).predict(frame)",
    "model('DetectionModel', model='net.weights', config='net.cfg').detect(frame, confThreshold=0.3, nmsThreshold=0.4)",
    "m = model('DetectionModel', net); m.setNmsAcrossClasses(True); m.getNmsAcrossClasses(), m.detect(frame, 0, 0.4)",
    "m = model('DetectionModel', net); isinstance(m, cv2.dnn_DetectionModel), isinstance(m, cv2.dnn_Model)",
    "model('ClassificationModel', 'c/net.cfg', 'c/net.weights').classify(frame)",
    "model('ClassificationModel', 'c/net.cfg', 'c/net.weights').setEnableSoftmaxPostProcessing(True).classify(frame)",
]
ANSWERED_BY_OPENCV = [
    "net.forward('conv_0'), net.forward(None, 'yolo_4'), net.forward(outputBlobs=None)",
    "net.forwardAndRetrieve(['leaky_1'])",
    "net.enableFusion(False); net.forward('bn_0'); net.setInput(blob / 2); net.forward('bn_0'), net.forward()",
    "net.getFLOPS(blob.shape), net.getMemoryConsumption(netInputShape=blob.shape), net.getLayersCount('Region')",
    "Path('net.weights').unlink(); net.getLayerTypes(), net.getParam('conv_0'), net.getLayer('conv_1').blobs",
    "net.setParam('conv_3', 1, net.getParam('conv_3', 1) + 1); net.forward()",
    "layer = net.getLayer('conv_3'); layer.blobs = [-x for x in layer.blobs]; net.forward()",
    "m = model('DetectionModel', net); net.setParam('conv_3', 1, net.getParam('conv_3', 1) + 1); m.detect(frame)",
    "net.setInput(blob * np.nan); net.forward().shape",
    "model('DetectionModel', net).detect(cv2.UMat(frame), 0.3)",
    "m = model('SegmentationModel', net); m.setOutputNames(['leaky_1']); m.segment(frame)",
    "m = model('KeypointsModel', net); m.setOutputNames(['leaky_1']); m.estimate(frame, thresh=0.1)",
    "cv2.dnn.TextDetectionModel_DB(net).setMaxCandidates(7).getMaxCandidates()",
    "cv2.dnn.Net().empty(), cv2.dnn_Net().getLayerNames()",
]


@pytest.mark.parametrize("script", ANSWERED_BY_DUSKNET + ANSWERED_BY_OPENCV)
def test_scripts_give_what_they_gave(script, install, monkeypatch):
    weights, expected = Path("net.weights").read_bytes(), run(script)
    Path("net.weights").write_bytes(weights)
    install()
    copies = []
    monkeypatch.setattr(dnn.Net, "buffers", lambda net, get=dnn.Net.buffers: copies.append(net) or get(net))
    assert_same(run(script), expected)
    assert not (copies and script in ANSWERED_BY_DUSKNET)


@pytest.mark.parametrize("name", CLASSES)
def test_every_class_keeps_its_surface(name, install):
    install()
    install()
    proxy, original = getattr(cv2.dnn, name), OPENCV[name]
    assert proxy is getattr(cv2, f"dnn_{name}") is not original
    assert [n for n in dir(proxy) if n[0] != "_"] == [n for n in dir(original) if n[0] != "_"]
    assert issubclass(original, proxy)
    for other in CLASSES:
        assert issubclass(proxy, getattr(cv2.dnn, other)) == issubclass(original, OPENCV[other])


def test_dusknets_methods_take_the_keywords_of_opencvs_stubs():
    stubs, checked = ast.parse(Path(cv2.__file__).with_name("dnn").joinpath("__init__.pyi").read_text()), 0
    for owner in (stubs, *(node for node in stubs.body if isinstance(node, ast.ClassDef))):
        ours = dnn if owner is stubs else getattr(dnn, owner.name, None)
        for node in owner.body:
            if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and callable(getattr(ours, node.name, 0)):
                taken, checked = inspect.signature(getattr(ours, node.name)).parameters, checked + 1
                # OpenCV answers the calls that give it arrays to fill.
                assert {word.arg for word in node.args.args} <= {*taken, "outputBlobs", "outs"}, node.name
    assert checked > 40


def test_a_subclass_and_nets_from_elsewhere(install):
    earlier = cv2.dnn.readNet("net.weights", "net.cfg")
    install()

    class Counter(cv2.dnn_DetectionModel):
        def __init__(self, net):
            super().__init__(net)
            self.setInputSize(64, 48).setInputScale(1 / 255)

        def detect(self, frame):
            return len(super().detect(frame, 0.3)[0])

    later = cv2.dnn.readNet("net.weights", "net.cfg")
    expected = len(dnn.DetectionModel(later).setInputScale(1 / 255).detect(photo(64, 48), 0.3)[0])
    for net in (earlier, later, dnn.readNet("net.weights", "net.cfg")):
        assert Counter(net).detect(photo(64, 48)) == expected > 0
    assert isinstance(earlier, cv2.dnn.Net)
    assert cv2.dnn.Net.getLayerNames(earlier) == later.getLayerNames()
    assert not isinstance(cv2.dnn.DetectionModel(later), Counter)


@pytest.mark.parametrize(
    "script",
    [
        "cv2.dnn.readNet('missing.onnx')",
        "cv2.dnn.readNetFromDarknet('missing.cfg', 'net.weights')",
        "cv2.dnn.DetectionModel('missing.onnx')",
        "net.forward('missing')",
        "model('DetectionModel', net).detect(None)",
    ],
)
def test_mistakes_raise_opencvs_error(script, install):
    install()
    with pytest.raises(cv2.error):
        run(script)


def test_models_of_other_formats_stay_opencvs(install):
    layer = 'layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" }'
    Path("net.prototxt").write_text(f'input: "data"\n{layer}')
    script = "model('ClassificationModel', 'net.prototxt').classify(frame), cv2.dnn.readNet('net.prototxt').empty()"
    expected = run(script)
    install()
    assert_same(run(script), expected)


def test_files_that_dusknet_refuses_go_to_opencv_with_a_warning(install):
    install()
    with pytest.warns(dusknet.DusknetWarning, match="OpenCV runs this network.*needs its weights"):
        assert run("cv2.dnn.readNetFromDarknet('net.cfg').getUnconnectedOutLayersNames()") == ("yolo_4",)


def test_without_opencvs_darknet_reader_as_in_opencv_5(install, monkeypatch):
    expected = run("net.forward()")
    monkeypatch.delattr(cv2.dnn, "readNetFromDarknet")
    install()
    assert_same(run(read_with("readNetFromDarknet('net.cfg', 'net.weights')")), expected)
    assert run("net.getLayer(net.getLayerId('yolo_4')).type") == "Region"
    for script, message in [
        ("net.getFLOPS(blob.shape)", "OpenCV 4"),
        ("net.forward('x'), 0", "no layer x"),
        ("cv2.dnn.readNet('net.cfg')", "weights"),
    ]:
        with pytest.raises(dusknet.DusknetError, match=message):
            run(script)

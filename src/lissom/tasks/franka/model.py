"""Put the scene together: MuJoCo Menagerie's FR3 and hand, a table, and a task's props."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from xml.etree import ElementTree

import mujoco

_HERE = Path(__file__).parent
_MOUNTED = """
<frame>
  <site name="tool" pos="0 0 0.1034" group="4"/>
  <camera name="wrist" pos="0.07 0 0.045" xyaxes="0 1 0 0.87 0 0.5" fovy="85"/>
</frame>
"""


@cache
def compiled(*props: str) -> mujoco.MjModel:
    """The scene with those XML files of this folder. It is shared, so copy it to change it."""
    root = _arm()
    for name in ("scene.xml", *props):
        root.extend(ElementTree.parse(_HERE / name).getroot())
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))


def _arm() -> ElementTree.Element:
    """It is drawn with its collision meshes, which have a hundredth of the triangles."""
    assets = Path(str(distribution("franky-sim").locate_file("franky_sim/assets")))
    root = ElementTree.parse(assets / "fr3.xml").getroot()

    def change(path: str, **attributes: str) -> None:
        for element in root.iterfind(path):
            element.attrib.update(attributes)

    def remove(parent: str, child: str) -> None:
        for element in root.findall(parent):
            for unwanted in element.findall(child):
                element.remove(unwanted)

    remove(".//body", "geom[@class='visual']")
    for tiny_pad in range(2, 6):
        remove(".//body", f"geom[@class='fingertip_pad_collision_{tiny_pad}']")
    for mesh in {m.get("name") for m in root.iter("mesh")} - {g.get("mesh") for g in root.iter()}:
        remove("asset", f"mesh[@name='{mesh}']")
    remove(".", "keyframe")
    remove("actuator", "general")  # This hand squeezes a thin handle with under a newton.
    change("compiler", meshdir=str(assets / "meshes"))
    change(".//body", gravcomp="1")
    change(".//body/geom", group="0", contype="2", conaffinity="0", rgba="0.93 0.93 0.95 1")
    change(".//body[@name='hand']/body/geom", rgba="0.2 0.2 0.22 1")
    change(".//body[@name='hand']/body/joint", damping="300", frictionloss="0")
    for hand in root.iterfind(".//body[@name='hand']"):
        hand.append(ElementTree.fromstring(_MOUNTED))
    return root

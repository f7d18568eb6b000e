<!-- The can's spout points along its x. Water meets only the lining, the pot and the table. -->
<mujoco>
  <default>
    <default class="can"><geom rgba="0.1 0.45 0.8 1" mass="0.002"/></default>
    <default class="lining">
      <geom type="box" group="3" mass="0" contype="0" conaffinity="4"/>
    </default>
    <default class="drop">
      <joint type="slide" damping="0.002"/>
      <geom size="0.005" mass="0.002" contype="4" conaffinity="4" condim="1" priority="1"
            solref="0.008 1" rgba="0.5 0.9 1 1"/>
    </default>
  </default>
  <worldbody>
    <body name="can">
      <freejoint name="can"/>
      <geom class="can" type="cylinder" size="0.035 0.04" pos="0 0 0.04" mass="0.08" contype="0"
            conaffinity="0"/>
      <geom class="hidden" type="box" size="0.031 0.031 0.04" pos="0 0 0.04"/>
      <geom class="can" type="box" size="0.011 0.011" fromto="0.02 0 0.018 0.09 0 0.088"/>
      <geom name="handle" class="can" type="box" size="0.03 0.004 0.009" pos="-0.063 0 0.07"
            rgba="0.95 0.8 0.1 1"/>
      <geom class="can" type="box" size="0.005 0.004" fromto="-0.088 0 0.062 -0.034 0 0.015"
            rgba="0.95 0.8 0.1 1"/>
      <site name="spout" pos="0.09 0 0.088" group="4"/>
      <geom class="lining" size="0.035 0.02 0.01" pos="0 0 -0.005"/>
      <geom class="lining" size="0.035 0.02 0.01" pos="0 0 0.087"/>
      <geom class="lining" size="0.01 0.02 0.04" pos="-0.038 0 0.04"/>
      <geom class="lining" size="0.062 0.01 0.045" pos="0.03 0.021 0.045"/>
      <geom class="lining" size="0.062 0.01 0.045" pos="0.03 -0.021 0.045"/>
      <geom class="lining" size="0.06 0.02 0.01" pos="0.062 0 0.031" euler="0 -0.7854 0"/>
      <geom class="lining" size="0.03 0.02 0.01" pos="0.053 0 0.081" euler="0 -0.7854 0"/>
    </body>
    <body name="pot" mocap="true">
      <geom class="drawn" type="cylinder" size="0.06 0.04" pos="0 0 0.04" rgba="0.75 0.3 0.15 1"/>
      <geom class="drawn" type="cylinder" size="0.053 0.001" pos="0 0 0.08" rgba="0.25 0.16 0.1 1"/>
      <geom class="drawn" type="ellipsoid" size="0.018 0.018 0.014" pos="0 0 0.092"
            rgba="0.2 0.65 0.25 1"/>
      <replicate count="8" euler="0 0 0.7854">
        <geom class="hidden" type="box" size="0.003 0.024 0.04" pos="0.056 0 0.04" mass="0.02"
              conaffinity="7"/>
      </replicate>
      <site name="rim" pos="0 0 0.08" group="4"/>
    </body>
    <replicate count="12">
      <body name="drop" childclass="drop">
        <joint axis="1 0 0"/><joint axis="0 1 0"/><joint axis="0 0 1"/>
        <geom/>
      </body>
    </replicate>
  </worldbody>
</mujoco>

<!-- The belt runs towards −y. It slides, and is put back at every tick. -->
<mujoco>
  <worldbody>
    <geom class="drawn" type="box" size="0.05 0.45 0.02" pos="0.52 0 0.02" rgba="0.16 0.17 0.19 1"/>
    <body name="belt" pos="0.52 0 0.021">
      <joint name="belt" type="slide" axis="0 -1 0" armature="10000"/>
      <geom class="hidden" type="box" size="0.05 0.45 0.019" mass="1"/>
    </body>
    <body name="bin" pos="0.32 -0.28 0">
      <replicate count="4" euler="0 0 1.5708">
        <geom type="box" size="0.003 0.075 0.025" pos="0.072 0 0.025" rgba="0.15 0.4 0.75 1"/>
      </replicate>
      <geom class="drawn" type="box" size="0.072 0.072 0.001" rgba="0.15 0.4 0.75 1"/>
    </body>
    <body name="block">
      <freejoint name="block"/>
      <geom class="block" rgba="0.9 0.12 0.1 1"/>
    </body>
  </worldbody>
</mujoco>

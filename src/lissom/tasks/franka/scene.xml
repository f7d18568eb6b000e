<!-- What every task shares. The table's top is at z = 0, and the arm's base at the origin.
     Collision bits: 1 for things, 2 for the arm, 4 for water. -->
<mujoco>
  <option timestep="0.002" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic extent="1" center="0.4 0 0.2"/>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.2 0.2 0.2" specular="0 0 0"/>
    <map znear="0.01" zfar="10"/>
  </visual>
  <default>
    <geom conaffinity="3" solref="0.005 1" solimp="0.95 0.99 0.001"/>
    <default class="drawn"><geom contype="0" conaffinity="0" mass="0"/></default>
    <default class="hidden"><geom group="3" mass="0"/></default>
    <default class="block"><geom type="box" size="0.02 0.02 0.02" mass="0.05"/></default>
  </default>
  <asset>
    <texture name="checks" type="2d" builtin="checker" rgb1="1 1 1" rgb2="0.7 0.7 0.7"
             width="64" height="64"/>
    <texture name="speckles" type="2d" builtin="flat" rgb1="1 1 1" mark="random" random="0.3"
             markrgb="0.65 0.65 0.65" width="32" height="32"/>
    <texture name="tiles" type="2d" builtin="flat" rgb1="1 1 1" mark="edge" markrgb="0.5 0.5 0.5"
             width="16" height="16"/>
    <material name="checks" texture="checks" texuniform="true"/>
    <material name="speckles" texture="speckles" texuniform="true"/>
    <material name="tiles" texture="tiles" texuniform="true"/>
  </asset>
  <worldbody>
    <light name="lamp" directional="true" pos="0.8 0.3 2" dir="-0.3 -0.2 -1"
           diffuse="0.45 0.45 0.45" specular="0 0 0"/>
    <geom name="top" class="hidden" type="plane" size="0 0 1" conaffinity="7"/>
    <geom name="table" class="drawn" type="box" pos="0.35 0 -0.02" size="0.55 0.62 0.02"
          rgba="0.76 0.66 0.52 1"/>
    <camera name="third_person" pos="1.25 0 0.6" xyaxes="0 1 0 -0.52 0 0.85" fovy="60"/>
    <camera name="overhead" pos="0.5 0 1.2" xyaxes="0 1 0 -1 0 0" fovy="45"/>
  </worldbody>
  <actuator>
    <position name="hand" tendon="split" kp="20000" forcerange="-60 60" ctrlrange="0 0.04"/>
  </actuator>
</mujoco>

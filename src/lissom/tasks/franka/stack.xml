<mujoco>
  <worldbody>
    <body name="target" pos="0.5 0.2 0">
      <geom class="drawn" type="box" size="0.04 0.04 0.001" rgba="0.95 0.85 0.2 1"/>
    </body>
    <body name="red"><freejoint name="red"/><geom class="block" rgba="0.9 0.12 0.1 1"/></body>
    <body name="green"><freejoint name="green"/><geom class="block" rgba="0.1 0.7 0.2 1"/></body>
    <body name="blue"><freejoint name="blue"/><geom class="block" rgba="0.12 0.3 0.9 1"/></body>
  </worldbody>
</mujoco>

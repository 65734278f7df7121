# PPO learns the source task. Beside it a world is learned, and is saved when training ends.

# Where states recur exactly, the world is counted. The bonus is built frozen and is thawed only for training, so
# evaluation and enjoy report the task's own return.
GymTransfer/FourRooms-v0:
  n_timesteps: 8000
  n_envs: 4
  policy: MlpPolicy
  n_steps: 125
  batch_size: 125
  vec_env_wrapper:
    - gym_transfer.sb3_ext.VecNeighborCountBonus: {frozen: true}
  policy_kwargs: "__import__('gym_transfer').sb3_ext.State2EmbExtractor.policy_kwargs()"
  callback:
    - gym_transfer.sb3_ext.State2EmbCallback: {thaw: true, save: carried/embedding.npz}
    - gym_transfer.sb3_ext.WorldModelCallback: {save: carried/rooms.npz}

# From noisy sensors and continuous actions, it is learned.
GymTransfer/Puck-FourRooms-v0:
  n_timesteps: 20000
  n_envs: 4
  policy: MlpPolicy
  n_steps: 125
  batch_size: 125
  n_epochs: 4
  normalize: true
  callback:
    - gym_transfer.sb3_ext.WorldModelCallback: {learned: true, save: carried/puck.npz}

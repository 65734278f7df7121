# Another goal in the same world. An explorer finds it with the carried world, and the plan then starts PPO.

GymTransfer/FourRooms-v0:
  n_timesteps: 1000
  n_envs: 4
  policy: MlpPolicy
  n_steps: 125
  batch_size: 125
  policy_kwargs: "dict(
    features_extractor_class=__import__('gym_transfer').sb3_ext.State2EmbExtractor,
    features_extractor_kwargs=dict(embedding='carried/embedding.npz', join=True))"
  callback:
    - gym_transfer.sb3_ext.WarmStartCallback: {source: carried/rooms.npz, explore_steps: 1000}

GymTransfer/Puck-FourRooms-v0:
  n_timesteps: 2000
  n_envs: 4
  policy: MlpPolicy
  n_steps: 125
  batch_size: 125
  n_epochs: 4
  normalize: true
  callback:
    - gym_transfer.sb3_ext.WarmStartCallback: {source: carried/puck.npz, explore_steps: 3000, env_steps: 4000, max_steps: 1000}

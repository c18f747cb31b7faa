# Run examples/past_offers.py first, which writes offers.csv. See docs/logs.md.
exp_name: runs/offers
policy:
  type: iql
  collect:
    data_path: offers.csv
    columns: {obs: [age, plan, visits], action: offer, reward: spent}

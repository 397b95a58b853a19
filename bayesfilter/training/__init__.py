"""Everything that changes the model: training, forgetting, refitting, snapshots, categories and sender rules."""

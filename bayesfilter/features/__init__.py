"""Turn a message into hashed features: the plugin hooks, plugin loading, hashing and the feature schema."""

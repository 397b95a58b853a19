"""What people do with quarantined mail: release it, move it to the trash, restore it or erase it."""

"""Many users on one real daemon, whose engine is scripted or replays."""

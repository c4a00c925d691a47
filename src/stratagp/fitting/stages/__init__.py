"""The stages of which plans are made."""

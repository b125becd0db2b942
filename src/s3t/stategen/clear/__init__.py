"""Clear scenes: a fixed camera on one state that every frame shows plainly, such as a lamp's colour."""

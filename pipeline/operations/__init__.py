"""What a person, a schedule or an event can ask for. `dispatch` runs each one and records it."""

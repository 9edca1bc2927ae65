"""What can go wrong with an arm that its user can put right."""


class ArmError(Exception):
    """A port, controller or arm setting is unusable. The message says what to do."""

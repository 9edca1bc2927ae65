"""`ripeline calibrate`: settings that are measured from data."""

import typer

from ripeline.cli import calibrate_geometry, calibrate_policy

app = typer.Typer(help="Measure settings, and write them into a rig file.", no_args_is_help=True)
app.command()(calibrate_policy.policy)
app.command()(calibrate_geometry.board)
app.command()(calibrate_geometry.camera)
app.command()(calibrate_geometry.stereo)
app.command()(calibrate_geometry.hand_eye)
app.command()(calibrate_geometry.touch)
app.command()(calibrate_geometry.colour)

"""From a flight's photos, or an orthomosaic, to a ripeness map. See docs/survey.md."""

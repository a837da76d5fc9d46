"""The scenarios that `record.py` and the tests both run. Each returns a document, which is kept under its name."""

from release import command_line, python_api, serving

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        command_line.flags,
        command_line.experiment_file,
        command_line.documents,
        command_line.stops_and_settings,
        command_line.keys_and_requests,
        python_api.signatures,
        python_api.python_objects,
        serving.simulator,
    )
}

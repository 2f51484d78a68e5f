from tools.contract.tool import Parameters, Tool


def test_parameters_are_built_before_their_schema_is_asked_for():
    """pydantic's own check for that fails when another thread builds them at the same moment."""
    was_built = []

    class Fresh(Parameters):
        path: str

        @classmethod
        def model_json_schema(cls):
            was_built.append(cls.__pydantic_complete__)
            return super().model_json_schema()

    assert (Tool("fresh", "", Fresh, None).schema()["required"], was_built) == (["path"], [True])

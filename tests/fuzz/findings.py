import chaos


def found(target, **options):
    return chaos.fuzz(target, **{"seed": 1, "examples": 30, **options}).findings


def fails(line, **names):
    try:
        exec(line, {"chaos": chaos, **names})
    except AssertionError:
        return True
    return False

from support import answer


def run(task):
    return answer(task.input)

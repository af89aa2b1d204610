#!/usr/bin/env bash
# Run the tests at both ends of what we declare that we support.
#
#   scripts/matrix.sh [floor] [oldest] [openai1] [newest] [-- PYTEST ARGUMENTS]
#
#   floor    Python 3.10, each core dependency at its lowest declared version
#   oldest   Python 3.10 and pytest 8, with all extras that exist for it
#   openai1  Python 3.10 and the watch extra beside openai<2; only the README's watched agent
#   newest   Python 3.13, with all extras and the newest of everything
#
# OLDEST_PYTHON and NEWEST_PYTHON name the interpreters, if they are not on PATH. UV names uv.
set -euo pipefail
cd "$(dirname "$0")/.."

uv=${UV:-uv}
oldest_python=${OLDEST_PYTHON:-python3.10}
newest_python=${NEWEST_PYTHON:-python3.13}
home=${MATRIX_HOME:-.venv-matrix}

# The tests start hundreds of interpreters, and without bytecode each would compile pytest anew.
unset PYTHONDONTWRITEBYTECODE

# What the tests need at the floor, where the dev extra cannot be installed. A test that needs
# a library which is absent here skips itself and says why: see tests/helpers/needs.py.
test_tools=(
  'bandit[sarif]' cmarkgfm hypothesis mypy numpy pip playwright 'setuptools>=70.1'
  pytest-asyncio pytest-cov pytest-randomly pytest-rerunfailures
)

names=()
while (($#)) && [[ $1 != -- ]]; do
  case $1 in
    floor | oldest | openai1 | newest) names+=("$1") ;;
    *) echo "$0: unknown environment \"$1\"; choose floor, oldest, openai1 or newest" >&2 && exit 2 ;;
  esac
  shift
done
(($#)) && shift
((${#names[@]})) || names=(floor oldest openai1 newest)

# Each step returns by itself, as `set -e` is off in a function whose status is being tested.
create() {
  local python=$1 variable=$2
  if ! "$python" -c '' 2>/dev/null; then
    echo "$0: cannot run $python; put it on PATH, or set $variable to its path" >&2
    return 1
  fi
  "$uv" venv --quiet --clear --python "$python" "$venv"
}

install() {
  "$uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" "$@"
}

build_floor() {
  create "$oldest_python" OLDEST_PYTHON || return
  # The pins are read from pyproject.toml, and hold while the tools come in at their newest.
  "$uv" pip compile --quiet --python "$venv/bin/python" --resolution lowest-direct --no-deps \
    --output-file "$venv/floor.txt" pyproject.toml || return
  install --constraint "$venv/floor.txt" --editable '.[examples,http]' "${test_tools[@]}"
}

build_oldest() {
  create "$oldest_python" OLDEST_PYTHON && install --editable '.[dev]' 'pytest<9'
}

build_openai1() {
  create "$oldest_python" OLDEST_PYTHON && install --editable '.[watch]' 'openai<2'
}

build_newest() {
  create "$newest_python" NEWEST_PYTHON && install --upgrade --editable '.[dev]'
}

run_tests() {
  "$venv/bin/python" --version
  "$uv" pip freeze --quiet --python "$venv/bin/python" | grep -E '^(pytest|pytest-xdist|pydantic)=='
  PATH="$venv/bin:$PATH" pytest -n auto --dist worksteal -rfEs "$@"
}

mkdir -p "$home"
status=0
results=()
for name in "${names[@]}"; do
  venv=$(cd "$home" && pwd)/$name
  echo "== $name"
  only=()
  [[ $name == openai1 ]] && only=(tests/examples/test_docs.py -k 'readme_word or scripted_model')
  if "build_$name" && run_tests "${only[@]}" "$@"; then
    results+=("$name: passed")
  else
    results+=("$name: FAILED")
    status=1
  fi
done
printf '%s\n' "${results[@]}"
exit "$status"

"""Runs a page of docs/walkthroughs/ as it is printed, in one real shell.

The test of NAME.md is test_NAME.py. It takes the page's fenced blocks in order, and plays the world in between:

    def test_the_page(walkthrough, consul):
        with walkthrough("spring", {"consul.internal": consul.servers[0].address}, programs=["consul"]) as page:
            page.install()
            page.write("fleetmend.yaml")
            assert zombie in page.run("fleetmend plan")
            page.start("fleetmend serve")
            until(lambda: zombie not in consul.services(), "the sweep")

- `install()` takes the three lines of INSTALL, with any path as VENV. The session runs them once, and each page
  activates the result.
- `run(words)` takes an `sh` block. If a `text` block comes next, each of its lines must be in the output, where `...`
  stands for any text.
- `start(words)` takes an `sh` block that does not end by itself.
- `write(words)` takes a block in any other language. Its first line is `# PATH`.

`words` are some of the block's own, so that a test cannot fall out of step with its page. The `with` fails if a block
was not taken or a substitution was not used. A substitution replaces text in every block: use it for addresses, paths
and intervals, never for a command.

The shell starts in `page.directory`, a copy of the source, and has a home of its own. It has no variable of the
caller's, so none of AWS's: pass `env=lab.cloud.environ` for the emulated account. `env` also stands for what the reader
has set already, `programs` are put on the PATH, and `unprivileged=True` runs the shell as the lab's agents run.
"""

import os
import re
import select
import shlex
import signal
import subprocess
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from lab.aws.built import copy_of_source
from lab.process import PATH, UNPRIVILEGED, hand_over
from lab.programs import program

INSTALL = """\
python3 -m venv VENV
. VENV/bin/activate
pip install .
"""
BLOCK_SECONDS = 240

# With no variable to stop it, boto3 would ask this machine's metadata service for credentials.
NO_REAL_AWS = """\
[default]
ec2_metadata_service_endpoint = http://127.0.0.1:1
endpoint_url = http://127.0.0.1:1
"""


class Block(NamedTuple):
    language: str
    text: str


def blocks_of(markdown):
    return [Block(token.info, token.content) for token in MarkdownIt().parse(markdown) if token.type == "fence"]


def shows(output, line):
    """Whether the output has this line of a `text` block, however it is spaced or wrapped."""
    parts = (re.escape(" ".join(part.split())) for part in line.split("..."))
    return re.search(".*".join(parts), " ".join(output.split())) is not None


class Page:
    def __init__(self, markdown, substitutions, *, scratch, venv, env=None, programs=(), unprivileged=False):
        self._blocks = deque(blocks_of(markdown))
        self._substitutions, self._unused = dict(substitutions), set(substitutions)
        self._scratch, self._unprivileged = scratch, unprivileged
        self._started = []
        self.venv, self.home, self.directory = venv, scratch / "home", copy_of_source(scratch)
        (self.home / ".aws").mkdir(parents=True)
        (self.home / ".aws/config").write_text(NO_REAL_AWS)
        (scratch / "bin").mkdir()
        for name in programs:
            (scratch / "bin" / name).symlink_to(program(name))
        own = {"PATH": f"{scratch}/bin:{PATH}", "HOME": str(self.home), "LANG": "C.UTF-8", "COLUMNS": "160"}
        self._env = own | (env or {})

    def __enter__(self):
        self._shell = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            cwd=self.directory,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **(UNPRIVILEGED if self._unprivileged else {}),
        )
        return self

    def __exit__(self, failure, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()
        for log in self._started:
            print(log.read_text())
        if failure is None:
            assert not self._blocks, f"This block was not run:\n{self._blocks[0].text}"
            assert not self._unused, f"The page has no use for these substitutions: {sorted(self._unused)}"

    def install(self):
        """From here on, the page's own path of the environment stands for the session's."""
        printed = self._blocks[0].text
        path = printed.partition("\n")[0].split()[-1]
        assert printed == INSTALL.replace("VENV", path), f"The session has run another install:\n{INSTALL}"
        self._substitutions[path] = str(self.venv)
        _create, activate, _install = self._take_commands("pip install").splitlines()
        self._run(activate, status=0)

    def write(self, words):
        """Writes the file that the next block shows, and returns its path."""
        block = self._take(words)
        named = re.match(r"# (\S+)\n", block.text)
        assert named, f"A file's first line must be `# PATH`:\n{block.text}"
        path = (self.directory / re.sub("^~", str(self.home), named[1])).resolve()
        temporary = (self._scratch.parent.resolve(), Path("/tmp").resolve())
        assert any(map(path.is_relative_to, temporary)), f"{path} is outside the lab. Give it a substitution."
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.text)
        return path

    def run(self, words, status=0):
        """Runs the next block up to its first command that fails, and returns its output and errors as one text."""
        output = self._run(self._take_commands(words), status)
        while self._blocks and self._blocks[0].language == "text":
            for line in self._take("").text.splitlines():
                assert shows(output, line), f"The page shows this line, and the output lacks it:\n{line}"
        return output

    def start(self, words):
        """Leaves the next block running until the page ends, as a second terminal would. Returns its output's file."""
        script, log = self._files(self._take_commands(words))
        self._ask(f"(set -e; . {shlex.quote(str(script))}) </dev/null &>{shlex.quote(str(log))} & echo started")
        self._started.append(log)
        return log

    def _take(self, words):
        assert self._blocks, f"The page has no block left for `{words}`"
        language, text = self._blocks.popleft()
        assert words in text, f"The next block does not have `{words}`:\n{text}"
        return Block(language, self._substituted(text))

    def _take_commands(self, words):
        block = self._take(words)
        assert block.language == "sh", f"The next block is not `sh`:\n{block.text}"
        return block.text

    def _substituted(self, text):
        """In one pass, the longest first, so that no substitution changes the result of another."""

        def replacement(found):
            self._unused.discard(found[0])
            return str(self._substitutions[found[0]])

        longest_first = sorted(self._substitutions, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), replacement, text) if longest_first else text

    def _run(self, commands, status):
        # A subshell with `set -e` would lose the block's variables, so a trap returns from the sourced file instead.
        script, log = self._files(f"trap 'failed=$?; trap - ERR; return $failed' ERR\n{commands}\n")
        try:
            ended = self._ask(f". {shlex.quote(str(script))} </dev/null &>{shlex.quote(str(log))}; echo $?; trap - ERR")
        finally:
            print(f"$ {commands}\n{log.read_text()}")
        assert ended == str(status), f"This block ended with status {ended}:\n{commands}\n{log.read_text()}"
        return log.read_text()

    def _files(self, commands):
        script = self._scratch / f"{len(list(self._scratch.glob('*.sh')))}.sh"
        script.write_text(commands)
        script.with_suffix(".log").touch()
        if self._unprivileged:
            hand_over(self._scratch)
        return script, script.with_suffix(".log")

    def _ask(self, line):
        print(line, file=self._shell.stdin, flush=True)
        answered, _, _ = select.select([self._shell.stdout], [], [], BLOCK_SECONDS)
        assert answered, f"The block did not end within {BLOCK_SECONDS} s"
        return self._shell.stdout.readline().strip()

"""Types at an interactive shell on a real terminal, and prints all that it showed."""

import os
import pty
import re
import signal

pid, terminal = pty.fork()
if pid == 0:
    os.execvpe("bash", ["bash", "--norc", "-i"], {**os.environ, "PS1": "ready> ", "TERM": "dumb"})
unread = ""


def type_and_expect(keys, pattern):
    global unread
    os.write(terminal, keys.encode())
    while not (found := re.search(pattern, unread)):
        text = os.read(terminal, 4096).decode()
        print(text, end="")
        unread += text
    unread = unread[found.end() :]
    return found


type_and_expect("", "ready> ")
command = "rprof run -o t -- sh -c 'read line; test -t 0 -a -t 1 && exec count_signals'\nfirst line\n"
target = int(type_and_expect(command, r"\n(\d+)\r\n")[1])
type_and_expect("\x1a", r"Stopped[\s\S]*ready> ")
print("got", type_and_expect("fg\n", r"\n(\d+)\r\n")[1])
print("got", type_and_expect("\x03", r"(\d+)\r\n")[1])
os.kill(target, signal.SIGUSR1)
type_and_expect("", "ready> ")
type_and_expect("echo status $?; exit\n", r"status \d+")

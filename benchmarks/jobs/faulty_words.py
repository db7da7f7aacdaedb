"""The words workload, with one task that is killed or stalls on its first attempt: -D fault=... -D flag=PATH."""

import os
import signal
import threading
import time

from udf import words_map

import mapfold as mf

mapper = words_map
FAULTY_TASK = 7


def reducer(word, counts):
    yield word, sum(counts)


combiner = reducer


def setup():
    task = mf.context()
    if (task.phase, task.task) != ("map", FAULTY_TASK) or os.path.exists(task.config["flag"]):
        return
    open(task.config["flag"], "x").close()
    if task.config["fault"] == "stall":
        time.sleep(60)
    elif task.config["fault"] == "kill":
        threading.Timer(float(task.config["after"]), os.kill, (os.getpid(), signal.SIGKILL)).start()

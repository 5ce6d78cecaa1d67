"""A disk whose calls really fail: a library, loaded with LD_PRELOAD, that stands in for the C library's own."""

import os
import shutil
import subprocess
import sys

import pytest

SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A variable such as FAIL_FLUSH="1 2 5" lets one call pass, and fails the next two with errno 5. */
static int fails(const char *name) {
    char *plan = getenv(name), *rest, next[64];
    if (!plan) return 0;
    long passes = strtol(plan, &rest, 10), failures = strtol(rest, &rest, 10), code = strtol(rest, &rest, 10);
    if (!passes && !failures) return 0;
    snprintf(next, sizeof next, "%ld %ld %ld", passes ? passes - 1 : 0, passes ? failures : failures - 1, code);
    setenv(name, next, 1);
    if (!passes) errno = code;
    return !passes;
}

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
int fsync(int file) { return fails("FAIL_FLUSH") ? -1 : REAL(fsync)(file); }
int fdatasync(int file) { return fails("FAIL_FLUSH") ? -1 : REAL(fdatasync)(file); }
ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) {
    return fails("FAIL_WRITE") ? -1 : REAL(pwrite64)(file, data, size, at);
}
"""


def environment_with_failing_disk(folder):
    """For a process that can then make its own flushes and writes fail, by setting FAIL_FLUSH or FAIL_WRITE."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = folder / "failing_disk.so"
    command = ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-", "-ldl"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return os.environ | {"LD_PRELOAD": str(library)}

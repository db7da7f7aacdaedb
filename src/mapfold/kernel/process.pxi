# Two jobs for a helper thread that must go on while user code holds the interpreter lock.

from libc.errno cimport EINTR, errno
from libc.signal cimport SIGKILL
from posix.signal cimport kill
from posix.unistd cimport read, usleep

cdef extern from *:
    """
    #include <atomic>
    static std::atomic<bool> mapfold_in_user_code;
    #define mapfold_mark(flag) mapfold_in_user_code.store(flag, std::memory_order_relaxed)
    #define mapfold_marked() mapfold_in_user_code.load(std::memory_order_relaxed)
    """
    void mark_user_code "mapfold_mark"(bint) nogil
    bint in_user_code "mapfold_marked"() nogil


cdef inline object call_user(function, argument):
    mark_user_code(True)
    result = function(argument)
    mark_user_code(False)
    return result


def sample_user_code(int samples, int microseconds_apart):
    cdef int hits = 0
    with nogil:
        for _ in range(samples):
            usleep(microseconds_apart)
            hits += in_user_code()
    return hits


def kill_group_when_closed(int descriptor):
    cdef char byte
    with nogil:
        while read(descriptor, &byte, 1) < 0 and errno == EINTR:
            pass
        kill(0, SIGKILL)

"""Valid requests by browser and class of status, with exceptions, counters and logging. Input: weblog.log."""

import logging

import mapfold as mf

logger = logging.getLogger(__name__)


class InvalidRequestError(Exception):
    pass


def check_address(address):
    octets = [int(octet) for octet in address.split(".")]
    if len(octets) != 4 or not all(0 <= octet <= 255 for octet in octets):
        raise InvalidRequestError("malformed address")
    if octets[0] in (10, 127) or octets[0] >= 224:
        raise InvalidRequestError("reserved address")


def mapper(line):
    mf.counter("lines").add()
    try:
        prefix, request, result, _, _, agent, _ = line.split('"')
        check_address(prefix.split(" ", 1)[0])
        status, size = result.split()
    except InvalidRequestError as error:
        mf.counter(str(error)).add()
        return
    except ValueError:
        logger.info("Cannot parse %r", line)
        mf.counter("unparseable").add()
        return
    try:
        size = int(size)
    except ValueError:
        logger.debug("No size for %s", request)
        mf.counter("missing size").add()
        size = 0
    assert size >= 0, f"negative size: {size}"
    yield (agent.rsplit(" ", 1)[-1], status[0] + "xx"), size


def reducer(key, sizes):
    sizes = sorted(sizes)
    logger.debug("%s has %d requests", key, len(sizes))
    yield *key, len(sizes), sizes[len(sizes) // 2], sizes[int(len(sizes) * 0.95)]

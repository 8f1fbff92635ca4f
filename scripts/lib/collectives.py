"""One of the two ranks of scripts/gpu-check. Usage: collectives.py RANK STORE_FILE."""

import copy
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

# Elements of 4 bytes: eager, one rail and striped messages, none of a round size.
COUNTS = (1, 257, 65_537, 16_777_259)
ROUNDS = 3
TIMEOUT = timedelta(seconds=120)


def pattern(rank: int, count: int, salt: int, device: str) -> torch.Tensor:
    """What a rank contributes. It differs by position, rank and round, so stale data shows."""
    index = torch.arange(count, dtype=torch.int64, device=device)
    return ((index * (2 * rank + 31) + 7919 * salt + rank) % 1_000_003).to(torch.int32)


def expect(name: str, got: torch.Tensor, wanted: torch.Tensor) -> None:
    wrong = int((got != wanted).sum())
    if wrong:
        raise SystemExit(f"{name}: {wrong} of {wanted.numel()} elements are wrong")


def check_collectives(rank: int, count: int, salt: int, device: str) -> None:
    inputs = [pattern(each, 2 * count, salt, device) for each in (0, 1)]
    mine, theirs, total = inputs[rank], inputs[1 - rank], inputs[0] + inputs[1]

    got = mine.clone()
    dist.all_reduce(got)
    expect("all_reduce", got, total)

    got = mine.clone()
    dist.broadcast(got, src=salt % 2)
    expect("broadcast", got, inputs[salt % 2])

    parts = [torch.zeros_like(mine) for _ in inputs]
    dist.all_gather(parts, mine)
    expect("all_gather", torch.cat(parts), torch.cat(inputs))

    got = torch.zeros_like(mine[:count])
    dist.reduce_scatter_tensor(got, mine)
    expect("reduce_scatter", got, total.chunk(2)[rank])

    got = torch.zeros_like(mine)
    dist.all_to_all_single(got, mine)
    expect("all_to_all", got, torch.cat([each.chunk(2)[rank] for each in inputs]))

    got = torch.zeros_like(mine)
    exchange = [dist.P2POp(dist.isend, mine, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
    for request in dist.batch_isend_irecv(exchange):
        request.wait()
    expect("send and receive", got, theirs)


def check_graph(rank: int, device: str) -> None:
    for count in COUNTS:
        got = torch.zeros(2 * count, dtype=torch.int32, device=device)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(got)
        for salt in range(ROUNDS):
            inputs = [pattern(each, 2 * count, salt, device) for each in (0, 1)]
            got.copy_(inputs[rank])
            graph.replay()
            expect("all_reduce in a graph", got, inputs[0] + inputs[1])
        graph.reset()  # NCCL cannot destroy a communicator that a graph holds


def check_training(rank: int, device: str) -> None:
    """Data-parallel steps must match those of one model that sees both ranks' batches."""
    torch.manual_seed(1)
    layers = [torch.nn.Linear(1024, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 512)]
    local = torch.nn.Sequential(*layers).to(device, torch.float64)
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(local), bucket_cap_mb=4)
    optimisers = [torch.optim.SGD(model.parameters(), lr=0.5) for model in (local, shared)]
    for _ in range(5):
        batches = torch.randn(2, 32, 1024, dtype=torch.float64).to(device)
        local(batches).square().mean().backward()
        shared(batches[rank]).square().mean().backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
    for got, wanted in zip(shared.parameters(), local.parameters(), strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-12)


def abort_in_mid_collective(rank: int, device: str) -> None:
    """Rank 0 waits in an all-reduce that rank 1 never joins."""
    if rank == 0:
        dist.all_reduce(pattern(rank, COUNTS[-1], 0, device), async_op=True)
    time.sleep(1 + rank)
    dist.distributed_c10d._abort_process_group()


def outlive_peer(rank: int, device: str) -> None:
    """Rank 1 is killed. Rank 0 must hear that from NCCL, and not from PyTorch's own timer."""
    if rank == 1:
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        dist.all_reduce(pattern(rank, COUNTS[-1], 0, device), async_op=True).wait()
    except RuntimeError as error:
        if "ncclRemoteError" not in str(error):
            raise
    else:
        raise SystemExit("an all-reduce with a dead rank succeeded")


def run(rank: int, store: str, device: str) -> None:
    def passed(what: str) -> None:
        if rank == 0:
            print(f"ok: {what}", flush=True)

    def join(name: str) -> None:
        dist.init_process_group(
            "nccl", f"file://{store}-{name}", rank=rank, world_size=2, timeout=TIMEOUT
        )
        check_collectives(rank, COUNTS[-1], len(name), device)

    torch.cuda.set_device(0)
    join("first")
    for count in COUNTS:
        for salt in range(ROUNDS):
            check_collectives(rank, count, salt, device)
        passed(f"collectives of {8 * count} bytes")
    check_graph(rank, device)
    passed("all_reduce in a CUDA graph")
    check_training(rank, device)
    passed("data-parallel training")
    dist.destroy_process_group()

    # From here on errors come to this code, instead of ending the process.
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
    join("second")
    passed("a new group after the last was destroyed")
    abort_in_mid_collective(rank, device)

    os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
    join("after-abort")
    passed("a new group after an abort")
    outlive_peer(rank, device)
    passed("an error for a killed rank")
    dist.distributed_c10d._abort_process_group()


def main(rank: int, store: str) -> None:
    # Rank 1 ends by being killed, so it runs in a child.
    if rank == 1 and (child := os.fork()):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        sys.exit(None if status == -signal.SIGKILL else f"rank 1 ended with status {status}")
    run(rank, store, "cuda")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])

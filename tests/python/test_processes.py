"""Forks, exits and threads around the module."""

import sys

import pytest

# Leaves the generic kernel loaded, and a compile in flight on the worker.
IN_FLIGHT = """
        import os, time
        kernjit.rms_norm(np.ones((1, 8), "f4"))
        kernjit.wait()
        kernjit.rms_norm(np.ones((1, 24), "f4"))
        while not os.path.exists("started"):
            time.sleep(0.01)
"""


@pytest.fixture
def background(machine):
    slow = machine.compiler("""grep -q 'f32_24,' "$1" && { touch started; sleep 0.5; }""")
    return {**slow, "KERNJIT_ON_MISS": "background"}


def test_import_touches_no_driver_so_a_forked_child_works(machine):
    output = machine.python(
        """
        import os
        kernjit.configure()
        maps = open("/proc/self/maps").read()
        assert not any(name in maps for name in ("libcuda", "libnvrtc", "libamdhip"))
        if os.fork() == 0:
            print(kernjit.rms_norm(np.full((1, 8), 3, "f2")).sum())
        else:
            assert os.wait()[1] == 0
        """
    )
    assert output == "8.0"


def test_fork_with_a_compile_in_flight(machine, background):
    code = """
        child = os.fork()
        for cols in (24, 32):
            kernjit.rms_norm(np.ones((1, cols), "f4"))
        kernjit.wait()
        before = kernjit.counters()["generic_launches"]
        assert abs(kernjit.rms_norm(np.ones((1, 32), "f4")) - 1).max() < 1e-4
        assert kernjit.counters()["generic_launches"] == before
        if child:
            print(os.waitpid(child, 0)[1])
        """
    assert machine.python(IN_FLIGHT + code, env=background) == "0"


def test_exit_with_a_compile_in_flight(machine, background):
    machine.python(IN_FLIGHT, env=background)
    assert machine.json("cache", "verify")["entries"] == 3


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_exit_with_daemon_threads_in_calls(machine, framework):
    code = f"""
        import sys, threading, time, {framework} as framework
        x = framework.ones((1, 8, 4), dtype=framework.float32)
        def loop(op, *args):
            kept = []  # PyTorch gives up the GIL to free a tensor, and itself aborts if the exit comes then
            while True:
                kept.append(op(x, *args))
        for call in [(kernjit.rms_norm,), (kernjit.group_norm, 2)] * 2:
            call[0](x, *call[1:])
            threading.Thread(target=loop, args=call, daemon=True).start()
        time.sleep(0.05)
        class Slow:  # hands the GIL over while the interpreter is being taken down
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.slow = Slow()
        """
    machine.python(code)
    assert machine.stderr == ""


def test_exit_waits_for_a_daemon_threads_compile(machine):
    code = """
        import os, threading, time
        threading.Thread(target=kernjit.rms_norm, args=(np.ones((1, 8), "f4"),), daemon=True).start()
        while not os.path.exists("started"):
            time.sleep(0.01)
        """
    machine.python(code, env=machine.compiler("touch started; sleep 1"))
    assert machine.stderr == ""
    assert len(machine.entries()) == 1


def test_an_atexit_function_may_join_a_thread_that_calls(machine):
    code = """if True:
        import atexit, threading
        go = threading.Event()
        atexit.register(lambda: (go.set(), thread.join()))
        import kernjit, numpy as np
        def work():
            go.wait()
            print(kernjit.rms_norm(np.full((1, 8), 3, "f2")).sum())
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        """
    assert machine.text("-c", code, program=sys.executable) == "8.0\n"


def test_a_compile_does_not_hold_the_interpreter(machine):
    code = """
        import os, threading
        thread = threading.Thread(target=kernjit.rms_norm, args=(np.ones((1, 8), "f4"),))
        thread.start()
        while not os.path.exists("started"):
            pass
        open("go", "w").close()
        thread.join()
        print(kernjit.counters()["launches"])
        """
    assert (
        machine.python(code, env=machine.compiler("touch started; until [ -e go ]; do sleep 0.02; done"))
        == "1"
    )


def test_preload_and_freeze(machine):
    machine.workload(16, dtype="f32", weight_dtype="none")
    code = """
        kernjit.preload("workload.json", device="host")
        kernjit.freeze()
        kernjit.rms_norm(np.ones((3, 16), "f4"))
        print(kernjit.counters()["compiles"], kernjit.counters()["generic_launches"])
        try:
            kernjit.softmax(np.ones((3, 16), "f4"))
        except kernjit.NotReady as error:
            print(error)
        """
    assert machine.python(code).startswith("2 0\nsoftmax: the runtime is frozen")


def test_four_ranks_under_torchrun_compile_each_kernel_once(machine):
    machine.write(
        "rank.py",
        """if True:
        import kernjit, torch, torch.distributed as ranks
        ranks.init_process_group("gloo")
        ranks.barrier()
        for cols in (64, 96, 128):
            x = torch.randn(4, cols)
            torch.testing.assert_close(kernjit.rms_norm(x), torch.rms_norm(x, [cols], eps=1e-5))
        counts = torch.tensor([kernjit.counters()[name] for name in ("compiles", "directory_hits")])
        ranks.all_reduce(counts)
        if ranks.get_rank() == 0:
            print(counts.tolist())
        ranks.destroy_process_group()
        """,
    )
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=4")
    assert (
        machine.text(*torchrun, "rank.py", program=sys.executable, env={"GLOO_SOCKET_IFNAME": "lo"})
        == "[3, 9]\n"
    )
    assert len(machine.entries()) == 3


def test_check_indices_names_a_page_past_the_pool(machine):
    code = """
        q, pool = np.ones((1, 1, 1, 8), "f4"), np.ones((2, 1, 4, 8), "f4")
        lists = {"kv_lengths": np.array([5], "i4"), "block_table": np.array([[0, 2]], "i4")}
        kernjit.configure(check_indices=False)
        print(kernjit.attention(q, pool, pool, **lists).sum())
        kernjit.configure(check_indices=True)
        try:
            kernjit.attention(q, pool, pool, **lists)
        except kernjit.InvalidArgument as error:
            print(error)
        """
    assert machine.python(code) == "8.0\nattention: block_table[0, 1] is 2, outside the 2 pages of k"


def test_check_indices_names_a_bad_position_or_slot(machine):
    code = """
        kernjit.configure(check_indices=True)
        q, table, cache = np.ones((3, 1, 8), "f4"), np.ones((8, 4), "f4"), np.ones((2, 1, 2, 8), "f4")
        for positions, slots in (
            ([1, 50, 2], [0, 1, 2]),
            ([1, 2, 3], [0, 4, 2]),
            ([1, 2, 3], [3, 1, 3]),
            ([1, -2, -2], [0, -1, -1]),
        ):
            lists = {"positions": np.repeat(positions, 2)[::2], "slots": np.array(slots, "i4")}
            try:
                kernjit.rope(q, q, cos=table, sin=table, k_cache=cache, **lists)
                print("padding is not checked")
            except kernjit.InvalidArgument as error:
                print(error)
        """
    assert machine.python(code).splitlines() == [
        "rope: positions[1] is 50, outside the 8 rows of cos",
        "rope: slots[1] is 4, outside the 4 slots of k_cache",
        "rope: slots[0] and slots[2] are both 3",
        "padding is not checked",
    ]


def test_check_indices_names_statistics_of_another_image(machine):
    code = """
        kernjit.configure(check_indices=True)
        statistics, x = np.empty((1, 2, 4), "f4"), np.ones((1, 8, 4, 4), "f4")
        hidden = kernjit.conv2d(x, np.ones((8, 8, 1, 1), "f4"), statistics=statistics)
        kernjit.group_norm(hidden, 2, statistics=statistics)
        try:
            kernjit.group_norm(np.ones((1, 8, 5, 4), "f4"), 2, statistics=statistics)
        except kernjit.InvalidArgument as error:
            print(error)
        """
    assert (
        machine.python(code) == "group_norm: statistics[0, 0] is of 64 elements, and that slice of x has 80"
    )

"""kernjit.hpp: its calls, and the order, types and defaults of its structs' members."""

from manual import ROOT
from released import FORMAT_1


def test_a_released_program_compiles_and_means_the_same(machine):
    libraries = machine.build / "lib"
    link = (f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lkernjit")
    machine.text("-std=c++20", f"-I{ROOT}/include", FORMAT_1 / "api.cpp", *link, "-o", "api", program="c++")
    assert machine.text(program="./api") == ""

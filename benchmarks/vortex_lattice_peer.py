"""One flapping case in Ptera Software, for vortex_lattice.py. Needs nothing but that package.

Reads the case as JSON from the command line, and prints its forces and the solver's CPU time.
"""

import json
import sys
import time

import pterasoftware as ps


def solve(case, steps, wake_rows=None):
    geometry, movements, period = ps.geometry, ps.movements, 1 / case["frequency"]
    sections = [
        geometry.wing_cross_section.WingCrossSection(
            geometry.airfoil.Airfoil("naca0012"),  # only its flat camber line is meshed
            panels,
            case["chord"],
            (0, station, 0),
            control_surface_symmetry_type="symmetric",
            spanwise_spacing=panels and "uniform",
        )
        for panels, station in ((case["spanwise"], 0), (None, case["span"]))
    ]
    wing = geometry.wing.Wing(
        sections,
        Ler_Gs_Cgs=(0, case["root_offset"], 0),
        angles_Gs_to_Wn_ixyz=(0, case["twist_mean"], 0),
        symmetric=True,
        symmetryNormal_G=(0, 1, 0),
        symmetryPoint_G_Cg=(0, 0, 0),
        num_chordwise_panels=case["chordwise"],
        chordwise_spacing="uniform",
    )
    airplane = geometry.airplane.Airplane([wing])
    rigid = movements.wing_cross_section_movement.WingCrossSectionMovement
    strokes = [
        movements.wing_movement.WingMovement(
            side,
            [rigid(section) for section in side.wing_cross_sections],
            ampAngles_Gs_to_Wn_ixyz=(case["flap"], case["twist"], 0),
            periodAngles_Gs_to_Wn_ixyz=(period, period, 0),
            phaseAngles_Gs_to_Wn_ixyz=(0, case["twist_phase"], 0),
        )
        for side in airplane.wings
    ]
    air = ps.operating_point.OperatingPoint(rho=1.225, vCg__E=case["speed"], alpha=0)
    problem = ps.problems.UnsteadyProblem(
        movements.movement.Movement(
            [movements.airplane_movement.AirplaneMovement(airplane, strokes)],
            movements.operating_point_movement.OperatingPointMovement(air),
            delta_time=period / case["samples_per_beat"],
            num_steps=steps,
            max_wake_rows=wake_rows,
        )
    )
    solver = ps.unsteady_ring_vortex_lattice_method.UnsteadyRingVortexLatticeMethodSolver(problem)
    start = time.process_time()  # its meshing, above, is not counted
    solver.run(prescribed_wake=False, calculate_streamlines=False, show_progress=False)
    seconds = time.process_time() - start
    forces = [step.airplanes[0].forces_W for step in problem.steady_problems]
    return {"seconds": seconds, "thrust": [f[0] for f in forces], "lift": [-f[2] for f in forces]}


if __name__ == "__main__":
    case = json.loads(sys.argv[1])
    solve(case, 3)  # compiles
    print(json.dumps([solve(case, case["steps"], rows) for rows in case["wake_rows"]]))

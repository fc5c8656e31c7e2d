"""Which spring lets a motor-driven hummingbird hover on the least power?"""

import flapenv

result = flapenv.optimize_design(
    "purdue-hummingbird", {"wing.flap.spring": (0.008, 0.02)}, objective="power", margin=0.2
)
print(result["best"]["parameters"], f"hovers on {result['best']['power_w']:.2f} W")
for point in result["trade_off"]["parameters"]["wing.flap.spring"]:
    print(f"{point['parameters']['wing.flap.spring']:.4f} N m/rad: {point['power_w']:.2f} W")

# The new file is a vehicle like any other. The report plots the trade-offs.
print(flapenv.trim(result["vehicle_file"]).stroke, result["report"])

/* Written by `flapenv embed`. To change the controller, write it again. */
#include "flap.h"

#include <math.h>

$definitions
void flap_reset(FlapState *state)
{
    for (int k = 0; k < $memory; k++) state->memory[k] = memory_at_reset[k];
    state->phase = $first_phase;
    state->crank_angle = state->crank_rate = 0.0f;
}

int flap_act(FlapState *state, const float *observation, float *action)
{
    for (int k = 0; k < FLAP_OBSERVATIONS; k++) {
        if (!(fabsf(observation[k]) < 1e9f)) return 1;
    }
$act
    return 0;
}

void flap_stroke(FlapState *state, const float *action, float *command)
{
$stroke
}

float flap_phase(const FlapState *state)
{
$phase
    return radians;
}

/* Does this compiler give Python's numbers?
 *
 *     cc -std=c99 -O2 flap.c check.c -lm -o check && ./check
 */
#include <math.h>
#include <stdio.h>

#include "flap.h"
#include "vectors.h"

/* The larger of `worst` and these errors. A NaN counts as infinite. */
static float compare(float worst, const float *found, const float *expected, int count)
{
    for (int k = 0; k < count; k++) {
        float error = fabsf(found[k] - expected[k]);
        worst = isnan(error) ? INFINITY : fmaxf(worst, error);
    }
    return worst;
}

int main(void)
{
    FlapState state;
    float action[FLAP_ACTIONS] = {0}, command[FLAP_COMMANDS];
    float actions = 0.0f, commands = 0.0f, size = 1.0f;

    flap_reset(&state);
    for (int k = 0; k < TEST_STEPS; k++) {
        flap_act(&state, test_observations + k * FLAP_OBSERVATIONS, action);
        actions = compare(actions, action, test_actions + k * FLAP_ACTIONS, FLAP_ACTIONS);
    }
    for (int k = 0; k < TEST_SAMPLES; k++) {
        state.crank_angle = test_cranks[2 * k];
        state.crank_rate = test_cranks[2 * k + 1];
        flap_stroke(&state, test_applied + k * FLAP_ACTIONS, command);
        commands = compare(commands, command, test_commands + k * FLAP_COMMANDS, FLAP_COMMANDS);
    }
    for (int k = 0; k < TEST_SAMPLES * FLAP_COMMANDS; k++) {
        size = fmaxf(size, fabsf(test_commands[k]));
    }
    commands /= size; /* they may be hundreds of volts */
    printf("largest error: actions %.2e, commands %.2e\n", (double)actions, (double)commands);
    return !(actions <= 1e-5f && commands <= 1e-5f);
}

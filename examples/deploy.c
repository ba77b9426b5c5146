/*
 * Swings a pendulum up with an exported policy, as a controller's main loop would.
 *
 *   overtone train pendulum --steps 15k --out runs/pendulum
 *   overtone export runs/pendulum --format c --out policy.c
 *   cc -O2 -I. examples/deploy.c policy.c -lm -o deploy && ./deploy
 */
#include <math.h>
#include <stdio.h>

#define OVERTONE_HEADER_ONLY
#include "policy.c"

static float angle = 3.0f, speed = 0.0f; /* Hanging down. 0 is upright. */

static void read_sensors(float observation[OVERTONE_OBSERVATION_SIZE]) {
    observation[0] = cosf(angle);
    observation[1] = sinf(angle);
    observation[2] = speed;
}

/* Stands in for the motor and 50 ms of the world. */
static void drive(float torque) {
    speed = fminf(fmaxf(speed + (15 * sinf(angle) + 3 * torque) * 0.05f, -8), 8);
    angle += speed * 0.05f;
}

int main(void) {
    float observation[OVERTONE_OBSERVATION_SIZE], action[OVERTONE_ACTION_SIZE];
    for (int step = 0; step < 200; step++) {
        if (step % OVERTONE_ACTION_REPEAT == 0) {
            read_sensors(observation);
            if (overtone_act(observation, action) != 0) return 1; /* A sensor has failed. */
        }
        drive(action[0]);
    }
    printf("%.3f radians from upright\n", (double)acosf(cosf(angle)));
    return 0;
}

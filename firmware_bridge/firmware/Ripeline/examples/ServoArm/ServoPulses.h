// Pulses for four hobby servos, one after another, from Timer 1. The sketch thus needs no other
// library. A servo gets no pulse, and so does not move, until its first setServo().
#pragma once

#include <Arduino.h>
#include <util/atomic.h>

const uint8_t SERVO_COUNT = 4;
const uint16_t TICKS_PER_US = F_CPU / 8 / 1000000;
const uint16_t SLOT_TICKS = 20000 / SERVO_COUNT * TICKS_PER_US;  // each servo's share of 20 ms

static const uint8_t *servoPins;
static volatile uint16_t servoTicks[SERVO_COUNT];
static volatile uint8_t servoSlot;

ISR(TIMER1_COMPA_vect) {
    servoSlot = (servoSlot + 1) % SERVO_COUNT;
    if (servoTicks[servoSlot] == 0) return;
    OCR1B = servoTicks[servoSlot];
    digitalWrite(servoPins[servoSlot], HIGH);
}

ISR(TIMER1_COMPB_vect) { digitalWrite(servoPins[servoSlot], LOW); }

inline void beginServos(const uint8_t (&pins)[SERVO_COUNT]) {
    servoPins = pins;
    for (uint8_t pin : pins) pinMode(pin, OUTPUT);
    TCCR1A = 0;
    TCCR1B = _BV(WGM12) | _BV(CS11);  // count to OCR1A, at an eighth of the clock
    OCR1A = SLOT_TICKS - 1;
    OCR1B = SLOT_TICKS / 2;
    TIMSK1 = _BV(OCIE1A) | _BV(OCIE1B);
}

// 0 to pi radians is 500 to 2500 microseconds.
inline void setServo(uint8_t servo, float radians) {
    uint16_t ticks = (500 + 2000 * constrain(radians, 0, PI) / PI) * TICKS_PER_US;
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) { servoTicks[servo] = ticks; }
}

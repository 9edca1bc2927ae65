#include "Ripeline.h"

#include <avr/eeprom.h>
#include <avr/wdt.h>

static const uint32_t PRESS_MS = 50;  // longer than a contact's bounce or a motor's spike

static uint32_t *bootCell(uint16_t address) { return reinterpret_cast<uint32_t *>(address); }
static uint8_t *faultCell(uint16_t address) { return reinterpret_cast<uint8_t *>(address + 4); }

void Ripeline::begin(Stream &serialPort, const rl_config &arm, const Wiring &pins) {
    MCUSR = 0;  // or a watchdog that has fired cannot be switched off
    wdt_disable();
    port = &serialPort;
    wiring = pins;
    pinMode(wiring.stopPin, INPUT_PULLUP);
    pinMode(wiring.clearPin, INPUT_PULLUP);
    clearHeld = true;  // a button that is stuck down clears nothing

    // Opening the port resets most boards, so a fault must be kept where a reset cannot clear it.
    uint8_t stored = eeprom_read_byte(faultCell(wiring.eepromAddress));
    bool isFault = stored >= RL_REASON_STOP_INPUT && stored <= RL_REASON_TOO_SLOW;
    savedFault = isFault ? static_cast<rl_reason>(stored) : RL_REASON_NONE;

    uint32_t boot = eeprom_read_dword(bootCell(wiring.eepromAddress)) + 1;
    eeprom_update_dword(bootCell(wiring.eepromAddress), boot);
    rl_init(&controller, &arm, boot, savedFault);
    // A worn cell would hand out the same boot id again.
    if (eeprom_read_dword(bootCell(wiring.eepromAddress)) != boot) raiseFault();
    if (wiring.watchdog) wdt_enable(WDTO_250MS);
}

void Ripeline::loop() {
    wdt_reset();
    uint8_t bytes[RL_MAX_FRAME];
    size_t count = 0;
    while (count < sizeof bytes && port->available() > 0) bytes[count++] = port->read();
    rl_step(&controller, millis(), digitalRead(wiring.stopPin) == HIGH, bytes, count);
    if (clearWasPressed()) rl_clear_fault(&controller);

    if (rl_fault(&controller) != savedFault && eeprom_is_ready()) {
        savedFault = rl_fault(&controller);
        eeprom_write_byte(faultCell(wiring.eepromAddress), savedFault);  // finishes by itself
    }
    if (port->availableForWrite() >= RL_MAX_REPLY) {
        count = rl_transmit(&controller, bytes);
        if (count > 0) port->write(bytes, count);
    }
}

bool Ripeline::clearWasPressed() {
    if (digitalRead(wiring.clearPin) == HIGH) {
        clearHeld = false;
        clearUpMs = millis();
    } else if (!clearHeld && millis() - clearUpMs >= PRESS_MS) {
        clearHeld = true;
        return true;
    }
    return false;
}

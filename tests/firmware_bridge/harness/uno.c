/* An ATmega328P in simavr, with its UART and port D within reach of ctypes. */
#include <simavr/avr_extint.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <simavr/sim_io.h>
#include <stdlib.h>
#include <string.h>

#define HZ 16000000
#define CYCLES_PER_BYTE (HZ / 11520)

static avr_t *avr;
static avr_irq_t *uart_input;
static uint8_t levels; /* of the inputs on port D */
static uint64_t cycles_before_reset;
uint8_t output[4096];
static size_t output_length;
uint32_t lowest_stack, servo_pulses;

static void on_output(avr_irq_t *irq, uint32_t value, void *unused) {
    if (output_length < sizeof output) output[output_length++] = value;
}

static void on_servo_pin(avr_irq_t *irq, uint32_t value, void *unused) { servo_pulses += value & 1; }

static void quiet(avr_t *unused, const int level, const char *format, va_list arguments) {}

static void apply_levels(void) {
    /* Declared as driven from outside, or the sketch's pull-ups would override them. */
    avr_ioport_external_t external = {.name = 'D', .mask = 0x0C, .value = levels};
    avr_ioctl(avr, AVR_IOCTL_IOPORT_SET_EXTERNAL('D'), &external);
    for (int pin = 2; pin <= 3; pin++) {
        avr_irq_t *irq = avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('D'), pin);
        irq->flags &= ~IRQ_FLAG_FILTERED; /* a reset clears the pin's register behind its back */
        avr_raise_irq(irq, levels >> pin & 1);
    }
}

static void after_reset(void) {
    uint32_t flags = 0; /* no echo to stdout, and no sleeping when the sketch polls */
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    /* simavr would poll these unused interrupts on every cycle while their pins are low. */
    avr_extint_set_strict_lvl_trig(avr, 0, 0);
    avr_extint_set_strict_lvl_trig(avr, 1, 0);
    apply_levels();
}

int uno_power_on(const char *path) {
    elf_firmware_t firmware = {0};
    avr_global_logger_set(quiet);
    if (elf_read_firmware(path, &firmware) != 0) return -1;
    avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    firmware.frequency = HZ;
    avr_load_firmware(avr, &firmware);
    uart_input = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT);
    avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT),
                            on_output, NULL);
    avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), 1), on_servo_pin, NULL);
    levels = 1 << 3; /* the stop switch is closed and the button is up */
    cycles_before_reset = servo_pulses = 0;
    lowest_stack = avr->ramend;
    after_reset();
    return 0;
}

void uno_reset(void) {
    cycles_before_reset += avr->cycle;
    avr_reset(avr);
    cycles_before_reset -= avr->cycle;
    after_reset();
}

void uno_set_input(int pin, int level) {
    levels = (levels & ~(1 << pin)) | level << pin;
    apply_levels();
}

int uno_output_level(int pin) {
    avr_ioport_state_t state;
    avr_ioctl(avr, AVR_IOCTL_IOPORT_GETSTATE('D'), &state);
    return (state.port & state.ddr) >> pin & 1;
}

static int run_until(uint64_t cycle) {
    while (cycles_before_reset + avr->cycle < cycle) {
        if (avr_run(avr) == cpu_Crashed) return -1;
        uint32_t stack = avr->data[R_SPL] | avr->data[R_SPH] << 8;
        /* The pointer is written in halves, with interrupts off. */
        if (stack < lowest_stack && avr->sreg[S_I]) lowest_stack = stack;
    }
    return 0;
}

/* Feeds the bytes at 115200 baud, and runs on to `until_ms`. Returns the output's length. */
long uno_run(const uint8_t *bytes, size_t count, uint32_t until_ms) {
    output_length = 0;
    for (size_t i = 0; i < count; i++) {
        avr_raise_irq(uart_input, bytes[i]);
        if (run_until(cycles_before_reset + avr->cycle + CYCLES_PER_BYTE) != 0) return -1;
    }
    return run_until((uint64_t)until_ms * (HZ / 1000)) != 0 ? -1 : (long)output_length;
}

uint32_t uno_now_ms(void) { return (cycles_before_reset + avr->cycle) / (HZ / 1000); }

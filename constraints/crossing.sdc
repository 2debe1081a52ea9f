
# A second clock, unrelated to the first. In your design, give these two clocks your own names.
create_clock -name @CLOCK@ -period @PERIOD_NS@ [get_ports @CLOCK@]
# Loose bounds, in place of false paths, which would switch off the checks of skew below.
foreach {from to} {@CLOCK@ aclk aclk @CLOCK@} {
    set_max_delay -from [get_clocks $from] -to [get_clocks $to] 100
    set_min_delay -from [get_clocks $from] -to [get_clocks $to] -100
}
# Gray counters cross between the clocks, and the bits of each must arrive within one period.
foreach {counter synchroniser} {produce_w_gry produce_cdc consume_r_gry consume_cdc} {
    set from [get_registers "*|$counter*"]
    set to [get_registers "*$synchroniser|stage0*"]
    set_max_skew -from $from -to $to -get_skew_value_from_clock_period src_clock_period -skew_value_multiplier 0.8
    set_net_delay -from $from -to $to -max -get_value_from_clock_period dst_clock_period -value_multiplier 0.8
}

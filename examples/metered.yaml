compute: [{provider: local, hourly_rate_usd: 1.80}]
rungs: [classical-floor, frozen-probe, lora]

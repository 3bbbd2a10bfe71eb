package main

import "context"

// budgetRow measures short calls with no budget, with one account for all of them, and with an account for each.
func budgetRow(ctx context.Context, l *lab) error {
	var plainRate, plainCPU float64
	for _, per := range []string{"", "customer", "session"} {
		var on deployment
		if per != "" {
			on.settings = "models: {burst-20: {price: {input: 3, output: 15}}}\nbudgets: [{per: " + per + ", usd: 1000000}]\n"
		}
		server, err := l.serve(on)
		if err != nil {
			return err
		}
		calls := gatewayLoad{model: "burst-20", clients: 64}.run(ctx, server)
		cpu := float64(server.stop().cpu.Microseconds()) / float64(len(calls.took))
		switch {
		case calls.err() != nil:
			return calls.err()
		case per == "":
			plainRate, plainCPU = calls.callsPerSecond(), cpu
		default:
			compare("a budget per "+per+": throughput", "calls/s", calls.callsPerSecond(), "no budget", plainRate)
			compare("a budget per "+per+": CPU", "µs/call", cpu, "no budget", plainCPU)
		}
	}
	return nil
}

// Package servers tests llmbus on the NATS set-ups that its users have: hosted accounts, and leaf nodes.
package servers

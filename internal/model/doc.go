// Package model holds tests only. They run the services' pure cores against a
// simulated log in any interleaving, and hold the real pipeline's events to
// their published schemas.
package model

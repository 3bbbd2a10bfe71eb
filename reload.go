package llmbus

import (
	"cmp"
	"log/slog"
)

// Reload puts the configuration file's sections of config in force, and reads its key and token files again.
// No call is dropped: an attempt under way ends as it began, and the next one goes by the new routes.
//
// If config is wrong, Reload says why and changes nothing. The fields from Namespace on stay as they
// were at Start. So do the replicas and size of the storage, and the logger is told if those differ.
func (p *Pipeline) Reload(config Config) error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	old := p.started
	config.Services, config.DataDir, config.Listener, config.Token = old.Services, old.DataDir, old.Listener, old.Token
	config.Logger = old.Logger
	services, err := config.services()
	if err != nil {
		return err
	}
	if err := p.group.Reload(services); err != nil {
		return err
	}
	if config.resolved().Topology("") != old.resolved().Topology("") {
		cmp.Or(old.Logger, slog.Default()).Warn("storage.replicas and storage.maxBytes change only at a restart, or with `llmbus provision`")
	}
	return nil
}

package books

import (
	"context"

	"github.com/llmbus/llmbus/internal/control"
)

// markOrphans has the reservations of dead callers count as spent, for claims that have a Holder.
func (k *Keeper) markOrphans(ctx context.Context, records map[string]*record, claims []Claim) {
	if len(claims) == 0 || claims[0].Holder == "" { // a keeper's claims all have the same
		return
	}
	alive := map[string]bool{claims[0].Holder: true}
	for _, r := range records {
		for position, open := range r.Open {
			if _, asked := alive[open.Holder]; !asked {
				alive[open.Holder] = control.Alive(ctx, k.j, open.Holder)
			}
			open.orphaned = !alive[open.Holder]
			r.Open[position] = open
		}
	}
}

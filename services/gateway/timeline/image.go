package timeline

import (
	"encoding/base64"
	"errors"
	"net/http"
	"slices"

	"github.com/llmbus/llmbus/internal/content"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

// safeImages are the types that can hold no script and load nothing, as SVG can.
var safeImages = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

var (
	errNoImage     = errors.New("the session has no such image")
	errUnsafeImage = errors.New("only PNG, JPEG, GIF and WebP images are shown")
)

// image answers with an image that the log stores. Its bytes decide its type, whatever its sender called it.
func image(w *reply, r *http.Request, session *bus.Session) error {
	for e, err := range session.Events(r.Context()) {
		if err != nil {
			return err
		}
		for b := range content.Blocks(e) {
			if b.Type != llm.BlockImage || content.Digest(b) != r.PathValue("digest") {
				continue
			}
			data, err := base64.StdEncoding.DecodeString(b.Data)
			mediaType := http.DetectContentType(data)
			if err != nil || !slices.Contains(safeImages, mediaType) {
				return errUnsafeImage
			}
			w.Header().Set("Content-Type", mediaType)
			_, err = w.Write(data)
			return err
		}
	}
	return errNoImage
}

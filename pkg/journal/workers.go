package journal

import "sync/atomic"

// maxIdleWorkers bounds the goroutines kept for later work.
const maxIdleWorkers = 256

// workers reuses goroutines. A new one has to grow its stack several times to
// encode an event, which costs a short call more than the encoding does.
type workers struct {
	tasks chan func()
	quit  <-chan struct{}
	idle  atomic.Int32
}

// Go runs task concurrently, as a go statement would.
func (j *Journal) Go(task func()) {
	select {
	case j.workers.tasks <- task:
	default:
		go j.workers.work(task)
	}
}

func (w *workers) work(task func()) {
	for task != nil {
		task()
		task = w.next()
	}
}

func (w *workers) next() func() {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	select {
	case task := <-w.tasks:
		return task
	case <-w.quit:
		return nil
	}
}

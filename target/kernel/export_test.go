package kernel

// FillJournal uses up the journal with empty changes. It is called inside Stop.
func (k *Kernel) FillJournal() {
	j := &k.journal
	j.log = append(j.log, make([]byte, (journalSize-journalHead-len(j.log))&^1)...)
}

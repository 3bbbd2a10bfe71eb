package rerun

var SessionID = sessionID

@echo off
rem The same as the file beside it, for PowerShell and cmd.
setlocal
if not defined PI_SUBAGENTS_NODE set "PI_SUBAGENTS_NODE=node"
"%PI_SUBAGENTS_NODE%" "%~dp0..\..\..\..\dist\cli.js" %*

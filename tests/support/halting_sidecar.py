"""A real sidecar whose workflows stand still where `context.halt` says, so that one kill can hit every boundary.

Point 0 is before the first step. Points 2n-1 and 2n are just before and just after a workflow's nth journal write.
"""

import asyncio
import itertools

from sidecar.features.workflows import serving
from sidecar.features.workflows.execution import Execution
from sidecar.main import main


class HaltingExecution(Execution):
    async def run(self):
        self._points = itertools.count()
        await self._pass_point()
        await super().run()

    async def _write(self, write):
        if not (write.event or write.state):
            return await super()._write(write)
        await self._pass_point()
        await super()._write(write)
        return await self._pass_point()

    async def _pass_point(self):
        if str(next(self._points)) == self._head.context.get("halt"):
            print(f"Halted {self._head.params['name']}.", flush=True)
            await asyncio.Event().wait()


if __name__ == "__main__":
    serving.Execution = HaltingExecution
    main()

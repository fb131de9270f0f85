! Spends its time in a module's procedure, called from an external one.
module physics
contains
  subroutine integrate(x)
    real(8) :: x
    do i = 1, 50000000
      x = 1.0d0 / (x + 1.0d0)
    end do
  end subroutine
end module

subroutine step(x)
  use physics
  real(8) :: x
  call integrate(x)
  print *, x
end subroutine

program solver
  real(8) :: x
  x = command_argument_count()
  call step(x)
  print *, x
end program
